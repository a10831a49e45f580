def early_stop() -> None:
    raise NotImplementedError
