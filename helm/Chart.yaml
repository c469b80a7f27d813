apiVersion: v2
name: gang-reconciler
description: "A Kubernetes scheduler for batch work: gangs start whole or not at all."
type: application
# The wheel and the image take their version from this line too.
version: &version 0.3.0
appVersion: *version
kubeVersion: ">=1.30.0-0"
keywords: [scheduler, batch, gang-scheduling, yunikorn]
