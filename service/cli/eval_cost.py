def cost() -> None:
    raise NotImplementedError
