apiVersion: v2
name: gang-reconciler
description: "A Kubernetes scheduler for batch work: gangs start whole or not at all."
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [scheduler, batch, gang-scheduling, yunikorn]
