from alembic import command

from service.storage.migrate import alembic_config
from service.storage.schema import metadata


async def test_the_migrations_make_the_schema_that_the_code_declares(api):
    def check(connection):
        config = alembic_config()
        config.attributes.update(connection=connection, metadata=metadata)
        command.check(config)
        return connection.exec_driver_sql("SELECT count(*) FROM alembic_version").scalar()

    async with api.services.database.transaction() as connection:
        assert await connection.run_sync(check) == 1
