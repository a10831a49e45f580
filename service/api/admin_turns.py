from service.api.routing import make_router

router = make_router("Admin: turns", "/admin")
