"""redis-py as a limited user over mutual TLS, against the loopback server at SERVER_PORT."""

import os
import ssl
import unittest
from socket import create_connection

import redis
from support import PORT

FILES = {
    "ssl_ca_certs": os.environ["CA_FILE"],
    "ssl_certfile": os.environ["CERT_FILE"],
    "ssl_keyfile": os.environ["KEY_FILE"],
}


class Secured(unittest.TestCase):
    def connect(self, **options):
        options = {"password": "secret", "retry": None, **FILES, **options}
        client = redis.Redis("127.0.0.1", PORT, ssl=True, ssl_check_hostname=True, **options)
        self.addCleanup(client.close)
        return client

    def test_values_of_every_size_in_both_protocols(self):
        for protocol in (2, 3):
            client = self.connect(protocol=protocol)
            values = [os.urandom(size) for size in (0, 1, 16_370, 16_384, 70_000, 3_000_000)]
            pipeline = client.pipeline(transaction=False)
            for number, value in enumerate(values):
                pipeline.set(f"k{number}", value).get(f"k{number}")
            self.assertTrue(pipeline.execute()[1::2] == values)

    def test_a_user_is_made_read_back_and_limited(self):
        admin = self.connect()
        admin.acl_setuser(
            "app", enabled=True, passwords=["+word"], categories=["+@all"], keys=["own:*"]
        )
        self.assertEqual(admin.acl_getuser("app")["keys"], ["~own:*"])
        app = self.connect(username="app", password="word")
        self.assertTrue(app.set("own:1", 1))
        self.assertRaises(redis.exceptions.NoPermissionError, app.get, "other")
        self.assertEqual(admin.acl_log(1)[0]["client-info"]["user"], "app")

    def test_strangers_are_turned_away(self):
        self.assertRaises(redis.AuthenticationError, self.connect(password="wrong").ping)
        self.assertRaises(redis.AuthenticationError, self.connect(password=None).ping)
        nameless = self.connect(ssl_certfile=None, ssl_keyfile=None)
        self.assertRaises((redis.ConnectionError, ssl.SSLError), nameless.ping)

    def test_tls_1_2_and_a_clean_end(self):
        context = ssl.create_default_context(cafile=FILES["ssl_ca_certs"])
        context.load_cert_chain(FILES["ssl_certfile"], FILES["ssl_keyfile"])
        for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
            context.maximum_version = version
            plain = create_connection(("127.0.0.1", PORT))
            with context.wrap_socket(
                plain, server_hostname="127.0.0.1", suppress_ragged_eofs=False
            ) as socket:
                socket.sendall(b"AUTH secret\r\nQUIT\r\n")
                self.assertEqual(b"".join(iter(lambda: socket.recv(99), b"")), b"+OK\r\n" * 2)


if __name__ == "__main__":
    unittest.main()
