"""What the admission webhooks decide. docs/admission.md gives the rules."""
