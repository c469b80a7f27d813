"""One module for each command of the command line.

Each command is `reconciler COMMAND`, and also `kubectl gang COMMAND`. kubectl's `-n`, `--context`,
`--kubeconfig`, `--as` and `--as-group` go before or after the command.
`reconciler --install-completion` sets up your shell, and kubectl's own completion covers
`kubectl gang`.

## Coming from Slurm

| Slurm | Here |
|---|---|
| `squeue`, `squeue --start`, `sprio` | `jobs -A` |
| `squeue -u USER -p PARTITION -t STATE` | `jobs -A --user USER --queue QUEUE --state STATE` |
| `squeue -i 2` | `jobs --watch` |
| `scontrol show job ID` | `explain job/NAME` |
| `sinfo`, `sinfo -N` | `nodes`, `nodes --by kubernetes.io/hostname` |
| `scontrol show partition`, `sacctmgr show qos` | `queues` |
| `sshare`, `sshare -a` | `queues`, `queues --users` |
| `sreport` | `usage --since 30d --by user` |
| `sacct` | `history` |
| `sbatch`, `scancel` | `kubectl apply -f job.yaml`, `kubectl delete job NAME` |
| `sbatch --test-only` | `what-if -f job.yaml` |
| `sbatch -N 4`, `--time`, `-p`, `--array` | A gang of 4, a time limit, a queue, an Indexed Job |
| `sbatch --dependency=afterok:ID` | The annotation `gang-reconciler/after` |
| `srun --pty`, `sattach` | `kubectl run -it` with a `schedulerName`, `kubectl attach` |
| `scontrol hold`, `release`, `top` | `hold`, `release`, `top` |
| `scontrol update job=ID TimeLimit=+2:00:00` | `extend JOB --by 2h` |
| `scontrol requeue` | Set the Job's `spec.suspend`, and clear it again |
| `scontrol update node=N state=drain` | `kubectl cordon N` |
| `scontrol update partition=P state=down`, `drain` | The queue property `state: held`, `closed` |
| `sacctmgr modify`, `scontrol reconfigure` | Edit `queues.yaml`, after `what-if --queues FILE` |
| `scontrol create reservation`, `show reservation` | A window in `calendar.yaml`, `calendar` |
| `sdiag` | The metrics |
| `salloc` | None |

## Naming a job

`explain`, `hold`, `release`, `top`, `extend` and the dashboard take the same names.

| Name | Means |
|---|---|
| `train` | The job of that name. An active one is meant before one that has ended. |
| `rayjob/train` | The one of that kind, as kubectl spells it. `job/NAME` falls back on any kind. |
| `spark/pi@55e471` | One of several runs of one kind and name. `jobs` shows the tag if needed. |
| `app/ID` | The job with that application id. |
| `raycluster/train-x7k2p` | The job whose pods that object has made. |

If a name means several jobs, `explain` takes the one that has waited longest, and lists the others.
The commands that write refuse, and list them.
"""
