"""The benchmarks. Run `python -m bench --help` from the top of the checkout.

The control plane is on loopback, with etcd on tmpfs. Python is Debian 12's, as in the image: a
build without profile-guided optimisation is about 15% slower.
"""
