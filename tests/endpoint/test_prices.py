import subprocess
import sys

import pytest

from nexus_temporal.config.models import ClientConfig
from nexus_temporal.prices import price_for
from nexus_temporal.testing import Reply

USAGE = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}


@pytest.mark.parametrize(
    ("price", "usage", "microdollars"),
    [
        ({"input": 2, "output": 10}, USAGE, 3000),
        ({"input": 2, "output": 10, "cached_input": 0.5}, USAGE, 2400),
        ({"input": 2, "output": 10, "cached_input": 0}, USAGE, 2200),
        ({"input": 2, "output": 10}, {**USAGE, "total_tokens": 1300}, 5000),  # reasoning, in the total alone
    ],
)
async def test_a_reply_is_priced(serve, call, price, usage, microdollars):
    reply = await call(serve(Reply("hello", usage=usage)).url, price=price)
    assert reply.usage.cost == pytest.approx(microdollars / 1e6)


def test_list_prices_apply_unless_the_config_has_one():
    assert price_for(ClientConfig(model="gpt-4o"))(1000, 400, 100) == pytest.approx(0.003)
    assert price_for(ClientConfig(model="gpt-4o", price={"input": 0, "output": 0}))(1000, 400, 100) == 0


def test_a_list_price_may_rise_with_the_length_of_the_prompt():
    cost = price_for(ClientConfig(model="gpt-5.4"))
    assert cost(300_000, 0, 0) == pytest.approx(2 * 3 * cost(100_000, 0, 0))


def test_an_unknown_model_or_provider_has_no_price():
    assert price_for(ClientConfig(model="my-own")) is None
    assert price_for(ClientConfig(model="gpt-4o", base_url="https://localhost/v1")) is None


def test_a_local_server_does_not_load_the_price_list():
    code = (
        "import sys; from nexus_temporal.activity.endpoint.gateway import ClientConfig, price_for;"
        "print(price_for(ClientConfig(model='gpt-4o', base_url='http://localhost/v1')),"
        "'genai_prices' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "None False\n"
