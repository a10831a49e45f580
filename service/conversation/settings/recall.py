from pydantic import BaseModel


class RecallSettings(BaseModel):
    pass
