"""What the admission webhooks decide. docs/concepts/tenants.md has an overview."""
