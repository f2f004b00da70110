"""The generated tables of the analyst's test questions. Keep them out of prompts and out of tuning."""

from lib.tables.columns import (
    amount,
    codes,
    day,
    days_after,
    moment,
    part_of,
    pick,
    prose,
    sometimes,
    table,
    where,
    whole,
)
from lib.tables.question import Tables


def billing() -> Tables:
    firsts = "Alder Birch Cobalt Dune Ember Fjord Garnet Heron Indigo Juniper Kestrel Larch Moss Nimbus Onyx Pebble"
    seconds = "Labs Works Group Partners Systems Holdings Studio Supply Digital Services Ventures Trading Collective"
    accounts = {
        "account_id": range(1001, 1209),
        "company": [f"{first} {second}" for second in seconds.split() for first in firsts.split()],
        "industry": pick(["Retail", "Healthcare", "Finance", "Education", "Manufacturing", "Media"]),
        "plan": pick(["Starter", "Pro", "Enterprise"]),
        "seats": amount(2, 400, 0),
        "signup_date": day("2021-01-01", "2022-12-31"),
        "churn_date": sometimes(0.25, day("2024-01-01", "2024-12-31")),
    }
    invoices = {
        "invoice_id": codes("INV-", 1900),
        "account_id": pick(range(1001, 1198)),
        "issue_date": day("2023-01-01", "2024-12-31"),
        "amount": amount(49, 6000),
        "status": pick(["paid", "paid", "paid", "overdue", "void"]),
        "paid_date": where("status", "paid", days_after("issue_date", 0, 55)),
    }
    return {"accounts": table("accounts", 208, accounts), "invoices": table("invoices", 1900, invoices)}


def helpdesk() -> Tables:
    tickets = {
        "Ticket ID": codes("T", 1500),
        "Opened At": moment("2024-01-01", "2024-12-31"),
        "Requester": pick(codes("user", 450)),
        "Team": pick(["Network", "Hardware", "Accounts", "Software", "Security"]),
        "Priority": pick(["Low", "Medium", "High", "Urgent"]),
        "Hours To Resolve": sometimes(0.88, amount(0.2, 96, 1)),
        "CSAT": sometimes(0.55, whole(1, 5)),
        "Description": prose(
            "Since this morning|After the last update|Once again|When I work from home|In the meeting room",
            "the VPN drops|my laptop freezes|the printer jams|my password is refused|mail does not sync",
            "and I cannot work.|but a restart helps.|and a colleague has it too.|so please call me.",
        ),
    }
    return {"tickets": table("tickets", 1500, tickets)}


def staff() -> Tables:
    departments = {
        "dept_id": range(10, 90, 10),
        "dept_name": ["Engineering", "Sales", "Marketing", "Finance", "Support", "Legal", "Operations", "Design"],
        "division": ["Product", "Commercial", "Commercial", "Corporate", "Commercial", *["Corporate"] * 2, "Product"],
        "headcount_target": whole(50, 110),
    }
    employees = {
        "employee_id": codes("E", 640),
        "dept_id": pick(range(10, 90, 10)),
        "level": pick(["Junior", "Mid", "Senior", "Lead"]),
        "office": pick(["Lisbon", "Toronto", "Singapore", "Berlin", "Nairobi"]),
        "hire_date": day("2015-01-01", "2024-12-31"),
        "salary": amount(38_000, 190_000, 0),
        "bonus": sometimes(0.65, part_of("salary", 0.02, 0.2)),
        "remote": pick(["yes", "no"]),
    }
    return {"employees": table("employees", 640, employees), "departments": table("departments", 8, departments)}


def clinic() -> Tables:
    doctors = {
        "医生编号": codes("D", 36),
        "科室": ["内科", "外科", "儿科", "眼科", "皮肤科", "口腔科"] * 6,
        "职称": pick(["住院医师", "主治医师", "主任医师"]),
        "入职年份": whole(2000, 2022),
    }
    visits = {
        "就诊号": codes("V", 2200),
        "患者编号": pick(codes("P", 800)),
        "医生编号": pick(codes("D", 36)),
        "就诊日期": day("2024-01-01", "2024-12-31"),
        "费用": amount(15, 1800),
        "支付方式": pick(["医保", "自费", "商业保险"]),
        "候诊分钟": sometimes(0.9, amount(2, 120, 0)),
        "主诉": prose(
            "三天来|一周来|昨晚起|近一个月",
            "发热|咳嗽|头痛|皮疹|牙痛|视物模糊",
            "，逐渐加重|，时好时坏|，伴乏力",
            joint="",
        ),
    }
    return {"visits": table("visits", 2200, visits), "doctors": table("doctors", 36, doctors)}


def aviation() -> Tables:
    carriers, ports = ["QA", "QB", "QC", "QD", "QE", "QF"], ["LIS", "OPO", "MAD", "BCN", "FCO", "MXP", "CDG", "NCE"]
    airlines = {
        "carrier": carriers,
        "airline_name": ["Aurora Wings", "Bluefinch", "Cirrus Link", "Driftair", "Eastgale", "Foxtail Air"],
        "low_cost": ["false", "true", "false", "true", "false", "false"],
        "fleet_size": whole(12, 140),
    }
    airports = {
        "code": ports,
        "city": ["Lisbon", "Porto", "Madrid", "Barcelona", "Rome", "Milan", "Paris", "Nice"],
        "country": [country for country in ("Portugal", "Spain", "Italy", "France") for _ in range(2)],
        "runways": whole(1, 4),
    }
    flights = {
        "flight_id": range(1, 3001),
        "flight_date": day("2024-01-01", "2024-06-30"),
        "carrier": pick(carriers),
        "origin": pick(ports),
        "dest": lambda random, row: random.choice([port for port in ports if port != row["origin"]]),
        "status": pick(["completed"] * 11 + ["cancelled"]),
        "delay_min": where("status", "completed", amount(-10, 110, 0)),
        "passengers": where("status", "completed", whole(40, 220)),
    }
    return {
        "flights": table("flights", 3000, flights),
        "airlines": table("airlines", 6, airlines),
        "airports": table("airports", 8, airports),
    }


def advertising() -> Tables:
    ads = {
        "date": day("2024-07-01", "2024-12-31"),
        "campaign": pick(["Brand Awareness", "Retargeting", "Back to School", "Free Trial", "App Install", "Loyalty"]),
        "channel": pick(["search", "social", "video", "display"]),
        "device": pick(["mobile", "desktop", "tablet"]),
        "impressions": amount(500, 60_000, 0),
        "clicks": part_of("impressions", 0.004, 0.06),
        "spend usd": part_of("clicks", 0.3, 2.4, 2),
        "conversions": sometimes(0.93, part_of("clicks", 0, 0.09)),
    }
    return {"ads": table("ads", 1300, ads)}


SCHEMAS = {make.__name__: make for make in (billing, helpdesk, staff, clinic, aviation, advertising)}
