"""What a schedule means: where its time went, how its tenants were served, and its figures as CSV."""

from m3e_env.analysis.explanation import Explanation, Limit, explain
from m3e_env.analysis.service import Answers, TenantAnswers, answers, pooled_tenants
from m3e_env.analysis.tables import write_jobs_csv, write_requests_csv

__all__ = [
    "Answers",
    "Explanation",
    "Limit",
    "TenantAnswers",
    "answers",
    "explain",
    "pooled_tenants",
    "write_jobs_csv",
    "write_requests_csv",
]
