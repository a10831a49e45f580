from pydantic import BaseModel


class ProviderSettings(BaseModel):
    pass
