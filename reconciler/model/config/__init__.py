"""YuniKorn's queues.yaml and ConfigMaps: reading, validation and placement."""
