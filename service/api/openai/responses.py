from service.api.routing import make_router

router = make_router("OpenAI: Responses", "/v1")
