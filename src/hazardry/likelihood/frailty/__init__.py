"""The marginal likelihood of groups that share a frailty."""
