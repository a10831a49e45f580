from fastapi import FastAPI


def add_console(application: FastAPI) -> None:
    pass
