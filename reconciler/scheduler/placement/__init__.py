"""Which nodes a pod or a gang can use, and which of them are best."""
