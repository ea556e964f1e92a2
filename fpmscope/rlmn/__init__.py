"""The residual local mixture network."""
