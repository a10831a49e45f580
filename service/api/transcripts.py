from service.api.routing import make_router

router = make_router("Transcripts", "/v1")
