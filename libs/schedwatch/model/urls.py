from urllib.parse import SplitResult, urlsplit


def split_http_url(url: str) -> SplitResult:
    """The error does not quote the URL, which may hold a secret."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return parts
    except ValueError:
        pass
    raise ValueError("url must look like http://HOST:PORT or https://HOST:PORT")
