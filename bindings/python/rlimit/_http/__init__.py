"""What the HTTP helpers share. Nothing here imports a framework."""
