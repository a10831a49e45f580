"""All that a running Longtalk has stored, as one string to search."""

from sqlalchemy import MetaData, select


async def everything_stored(api):
    """Every row of every table that the database has, and every Redis key of this service with its value."""
    async with api.services.database.engine.connect() as connection:
        found = MetaData()
        await connection.run_sync(found.reflect)
        rows = {name: (await connection.execute(select(table))).all() for name, table in found.tables.items()}
    dump = [tuple(row) for each in rows.values() for row in each]
    return str([dump, await api.services.redis.try_call(lambda redis: _keys(redis, api.services.settings))])


async def _keys(redis, settings):
    readers = {
        b"string": redis.get,
        b"hash": redis.hgetall,
        b"set": redis.smembers,
        b"stream": redis.xrange,
        b"list": lambda key: redis.lrange(key, 0, -1),
        b"zset": lambda key: redis.zrange(key, 0, -1),
        b"none": redis.get,
    }
    keys = await redis.keys(f"*{settings.redis_prefix}*")
    return {key: await readers[await redis.type(key)](key) for key in keys}
