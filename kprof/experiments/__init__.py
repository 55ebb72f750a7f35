"""What the workflow's rules run, each in a process of its own: one runner per `kind`."""
