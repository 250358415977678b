"""Seeded records in the shapes of Azure's logs. The people, addresses and ids are made up."""

import random
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from .data import compact

Record = dict[str, Any]

RECORDS_PER_EVENT = 20
SERVICE_CATEGORY = "ServicePrincipalSignInLogs"
# Sign-ins repeat, but for their time and `correlationId`, after this many.
POOL_RECORDS = 2000

START = datetime(2027, 1, 4, 8, tzinfo=UTC)
GIVEN_NAMES = ["Amara", "Bruno", "Chen", "Dalia", "Emeka", "Freya", "Goran", "Hana"]
FAMILY_NAMES = ["Okafor", "Lindqvist", "Tanaka", "Moreau", "Novak", "Reyes", "Haddad"]
APPS = ["Azure Portal", "Shift Planner", "Maintenance Desk", "Expense Reports", "Plant Dashboard"]
PLACES = [
    ("Chicago", "Illinois", "US", 41.8781, -87.6298),
    ("Leeds", "West Yorkshire", "GB", 53.8008, -1.5491),
    ("Malmö", "Skåne", "SE", 55.605, 13.0038),
    ("Osaka", "Osaka", "JP", 34.6937, 135.5023),
]
RULES = ["DefaultRule_DenyAllInBound", "DefaultRule_AllowVnetInBound", "UserRule_Https", "UserRule_Ssh"]


def events(records: Sequence[Record]) -> list[bytes]:
    """Bodies as Azure Monitor sends them."""
    starts = range(0, len(records), RECORDS_PER_EVENT)
    return [compact({"records": records[start : start + RECORDS_PER_EVENT]}) for start in starts]


def sign_ins(count: int, seed: int) -> list[Record]:
    """Entra ID sign-ins of about 2 KB, each with its own `correlationId`. A tenth are by services."""
    rng = random.Random(seed)
    tenant = _guid(rng)
    pool = [_sign_in(rng, tenant) for _ in range(min(count, POOL_RECORDS))]
    return [
        pool[number % len(pool)] | {"time": _time(rng, number), "correlationId": _guid(rng)}
        for number in range(count)
    ]


def flow_log(number: int, tuples: int, rng: random.Random) -> Record:
    """A network security group's record. Tuples differ by their first part, within and between records."""
    first = int(START.timestamp()) + number * tuples
    texts = [
        f"{first + index},{_address(rng)},10.0.0.4,{rng.randrange(1024, 65_536)},443,T,I,A,E,12,2280,9,6410"
        for index in range(tuples)
    ]
    flows = [
        {"rule": rule, "flows": [{"mac": "000D3A1B2C3D", "flowTuples": texts[index :: len(RULES)]}]}
        for index, rule in enumerate(RULES)
    ]
    return {
        "time": _time(rng, number),
        "systemId": _guid(rng),
        "category": "NetworkSecurityGroupFlowEvent",
        "resourceId": "/RESOURCEGROUPS/PLANT/PROVIDERS/MICROSOFT.NETWORK/NETWORKSECURITYGROUPS/EDGE",
        "operationName": "NetworkSecurityGroupFlowEvents",
        "properties": {"Version": 2, "flows": flows},
    }


def _guid(rng: random.Random) -> str:
    return str(UUID(int=rng.getrandbits(128), version=4))


def _address(rng: random.Random) -> str:
    return f"203.0.113.{rng.randrange(1, 255)}"


def _time(rng: random.Random, second: int) -> str:
    return f"{START + timedelta(seconds=second):%Y-%m-%dT%H:%M:%S}.{rng.randrange(10**7):07}Z"


def _sign_in(rng: random.Random, tenant: str) -> Record:
    category = rng.choices([SERVICE_CATEGORY, "SignInLogs", "NonInteractiveUserSignInLogs"], [1, 4, 5])[0]
    given, family = rng.choice(GIVEN_NAMES), rng.choice(FAMILY_NAMES)
    city, state, country, latitude, longitude = rng.choice(PLACES)
    address, created, version = _address(rng), _time(rng, 0), rng.randrange(130, 145)
    code, reason = (50126, 'The password for "plant.example" is wrong.') if rng.random() < 0.2 else (0, None)
    return {
        "time": created,
        "resourceId": f"/tenants/{tenant}/providers/Microsoft.aadiam",
        "operationName": "Sign-in activity",
        "operationVersion": "1.0",
        "category": category,
        "tenantId": tenant,
        "resultType": str(code),
        "durationMs": 0,
        "callerIpAddress": address,
        "correlationId": _guid(rng),
        "identity": f"{given} {family}",
        "Level": 4,
        "location": country,
        "properties": {
            "id": _guid(rng),
            "createdDateTime": created,
            "userDisplayName": f"{given} {family}",
            "userPrincipalName": f"{given}.{family}{rng.randrange(100)}@plant.example".lower(),
            "userId": _guid(rng),
            "appId": _guid(rng),
            "appDisplayName": rng.choice(APPS),
            "ipAddress": address,
            "status": {"errorCode": code, "failureReason": reason},
            "clientAppUsed": "Browser",
            "userAgent": f"Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/{version}.0",
            "deviceDetail": {
                "deviceId": _guid(rng),
                "operatingSystem": "Windows10",
                "browser": f"Chrome {version}.0.0",
                "isCompliant": rng.random() < 0.9,
            },
            "location": {
                "city": city,
                "state": state,
                "countryOrRegion": country,
                "geoCoordinates": {"latitude": latitude, "longitude": longitude},
            },
            "conditionalAccessStatus": "notApplied" if code else "success",
            "appliedConditionalAccessPolicies": [
                {
                    "id": _guid(rng),
                    "displayName": name,
                    "enforcedGrantControls": [control],
                    "result": rng.choice(["success", "notApplied"]),
                }
                for name, control in (("Require a second factor", "Mfa"), ("Block old clients", "Block"))
            ],
            "isInteractive": category == "SignInLogs",
            "tokenIssuerType": "AzureAD",
            "processingTimeInMilliseconds": rng.randrange(20, 400),
            "riskLevelDuringSignIn": rng.choice(["none", "none", "low"]),
            "riskState": "none",
            "riskEventTypes": [],
            "resourceDisplayName": "Microsoft Graph",
            "authenticationDetails": [
                {
                    "authenticationStepDateTime": created,
                    "authenticationMethod": "Password",
                    "succeeded": not code,
                }
            ],
            "userType": "Member",
        },
    }
