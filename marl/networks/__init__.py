"""Networks whose first axis is the agent: one batched product runs a whole group."""
