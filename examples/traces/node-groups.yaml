# For `reconciler simulate --node-groups`. The price is made up.
nodeGroups:
  - name: gpu
    allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}
    zones: [a, b, c]
    max: 8 # in each zone
    price: 30 # of a node for an hour
