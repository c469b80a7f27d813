"""Pure rules that are no part of a scheduling decision, such as those of the webhooks."""
