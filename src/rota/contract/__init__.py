"""What can be asked of Rota: one request and one reply for each verb.

The routes, the operations, the client and the OpenAPI document all read these classes. A field
that is added to a reply needs a default, or the client could not read an older server's replies.
"""
