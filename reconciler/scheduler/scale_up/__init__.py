"""What waiting work asks of an autoscaler."""
