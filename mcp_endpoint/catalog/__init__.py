"""What a Gateway offers: its snapshot, tools, prompts, resources and search."""
