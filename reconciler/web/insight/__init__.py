"""The routes that YuniKorn lacks, which the dashboard and `reconciler explain` use."""

from reconciler.web.insight.routes import insight_routes

__all__ = ["insight_routes"]
