# Three teams on 4 nodes, each with 64 CPU, 512Gi and 8 GPUs: 256 CPU, 2Ti and 32 GPUs in all.
# Apply it in the scheduler's namespace. docs/reference/queue-config.md explains every key.
apiVersion: v1
kind: ConfigMap
metadata:
  name: yunikorn-configs
data:
  queues.yaml: |
    partitions:
      - name: default
        placementrules:
          # The queue that the pod's label names, if it is one of those below.
          - name: provided
          # Otherwise the namespace's own queue, which is made when it is first needed.
          - name: tag
            value: namespace
            create: true
        queues:
          - name: root
            submitacl: "*"
            # Each namespace's queue. Its quota annotations can replace this max.
            childtemplate:
              resources:
                max: {vcore: 32, memory: 256Gi, nvidia.com/gpu: 4}
            queues:
              # Spark jobs: many at once, sharing the queue evenly.
              - name: analytics
                properties:
                  application.sort.policy: fair
                resources:
                  guaranteed: {vcore: 96, memory: 768Gi}
                  max: {vcore: 192, memory: 1536Gi, nvidia.com/gpu: 4}
              # Training gangs: first come, first served, and free to borrow every GPU.
              - name: research
                resources:
                  guaranteed: {vcore: 96, memory: 768Gi, nvidia.com/gpu: 24}
                  max: {vcore: 192, memory: 1536Gi, nvidia.com/gpu: 32}
              # Shared services: first in line, and never preempted.
              - name: platform
                properties:
                  priority.offset: "100"
                  preemption.policy: disabled
                resources:
                  guaranteed: {vcore: 32, memory: 256Gi, nvidia.com/gpu: 4}
                  max: {vcore: 64, memory: 512Gi, nvidia.com/gpu: 8}
