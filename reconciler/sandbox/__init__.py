"""A real control plane on loopback with simulated nodes, for the demo and the tests.

It needs Linux and the `sandbox` extra, and neither Docker nor root. It reads no kubeconfig or
in-cluster credentials of the user's, and its processes die with their parent, even after `kill -9`.

The first run fetches about 170 MB from conda-forge into `~/.cache/gang-reconciler`, or under
`XDG_CACHE_HOME`. To work offline, `RECONCILER_SANDBOX_BINARIES` names a folder with the programs
that `binaries.REQUIRED` lists. The tests also use its `kube-scheduler`.

Nodes send no heartbeats, so the node lifecycle controller is off, and `nodes` writes what it would.
The other controllers are real. `kubelet` and `script` stand in for containers, `provisioner` for
volumes, `device_driver` for a DRA driver, and `autoscaler` for a cloud.
"""
