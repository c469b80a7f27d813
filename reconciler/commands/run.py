"""`reconciler run`."""

import gc

import typer


def run() -> None:
    """Run the scheduler. It is configured by RECONCILER_* environment variables.
    \f
    See [Settings](settings.md). It uses `KUBECONFIG` or `~/.kube/config` as kubectl does, or else
    the pod's service account.
    """
    # Imported here, so that the other commands start without NumPy and the Kubernetes client.
    gc.disable()  # imports make little garbage, and looking for it takes a fifth of their time
    from reconciler.daemon import main

    gc.enable()

    raise typer.Exit(main())
