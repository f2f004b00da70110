"""The generated tables of the analyst's tuning questions."""

from lib.tables.columns import amount, codes, day, days_after, moment, pick, prose, sometimes, table, where, whole
from lib.tables.question import Tables


def bikes() -> Tables:
    places = ("Canal", "Market", "Mill", "Chapel", "Orchard", "Foundry")
    stations = {
        "station_id": range(1, 25),
        "station_name": [f"{place} {kind}" for place in places for kind in ("Square", "Road", "Gate", "Park")],
        "district": pick(["Old Town", "Riverside", "University", "Docklands"]),
        "docks": whole(8, 40),
    }
    trips = {
        "trip_id": range(1, 2401),
        "rider_id": pick(codes("R", 420)),
        "started_at": moment("2024-03-01", "2024-10-31"),
        "start_station_id": pick(range(1, 25)),
        "duration_min": amount(3, 95, 1),
        "bike_type": pick(["classic", "electric", "cargo"]),
        "rider_type": pick(["member", "casual"]),
        "rating": sometimes(0.6, whole(1, 5)),
    }
    return {"trips": table("trips", 2400, trips), "stations": table("stations", 24, stations)}


def insurance() -> Tables:
    claims = {
        "Claim No": codes("CL-", 900),
        "Policy No": pick(codes("P", 380)),
        "Product": pick(["Home", "Motor", "Travel", "Pet"]),
        "Date Filed": day("2023-01-01", "2024-12-31"),
        "Claim Amount": amount(80, 14_000),
        "Status": pick(["Settled", "Rejected", "Under review"]),
        "Date Settled": where("Status", "Settled", days_after("Date Filed", 3, 120)),
        "Adjuster Notes": prose(
            "Customer sent photos.|Reported by phone.|Filed through a broker.|Second report of this kind.",
            "Waiting for a receipt.|Excess applies.|No witness named.|The receipt is on file.|Estimate looks high.",
        ),
    }
    return {"claims": table("claims", 900, claims)}


def school() -> Tables:
    students = {
        "学号": codes("S", 240),
        "班级": pick(["一班", "二班", "三班", "四班", "五班"]),
        "性别": pick(["男", "女"]),
        "是否住校": pick(["是", "否"]),
    }
    exams = {
        "学号": pick(codes("S", 240)),
        "科目": pick(["语文", "数学", "英语", "物理", "化学"]),
        "考试日期": day("2024-02-20", "2024-12-28"),
        "分数": sometimes(0.95, whole(35, 100)),
    }
    return {"students": table("students", 240, students), "exams": table("exams", 1800, exams)}


SCHEMAS = {"bikes": bikes, "insurance": insurance, "school": school}
