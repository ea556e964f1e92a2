"""Train the network: simulate slides and captures, and solve them to get training pairs."""
