"""The operator's view of the response cache."""

from fastapi import APIRouter

router = APIRouter()
