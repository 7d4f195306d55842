"""The first half of converting a user's tables: their rows, as files of events in no order."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from motor_jax.convert.ends import RecordEnds
from motor_jax.convert.roles import REMEDY, Roles
from motor_jax.convert.rows import NO_EVENTS, SPELT, STATED_AT, TableRows
from motor_jax.convert.sources import File
from motor_jax.convert.subjects import IS_OPEN_END, once_each, require_consistent, require_shared_ids
from motor_jax.io import tables
from motor_jax.io.tables.form import PLAIN
from motor_jax.messages import MotorError, show_progress
from motor_jax.parallel.journal import Parts
from motor_jax.parallel.tally import Tally
from motor_jax.records.groups import GROUP
from motor_jax.records.missing import is_declared, require_no_sentinel
from motor_jax.records.zones import Zone, zone_of_moments


def copy_events(sources: Sequence[File], renamed: Mapping[str, str], scratch: Path) -> Parts:
    """If the times turn out to have an hour that the clocks repeated, they are read again with that known."""
    marks = sources[0].roles.missing
    copy = _Copy(renamed, marks, scratch, Zone())
    copy.read(sources)
    if copy.zone.name == tables.UNNAMED_ZONE and (
        repeated := tables.repeated_hours(pl.concat(copy.night_offsets))
    ):
        copy = _Copy(renamed, marks, scratch, Zone(repeated_hours=repeated))
        copy.read(sources)
    if copy.files:
        numbers = (
            pl.scan_parquet(copy.files, glob=False)
            .select("code", number="numeric_value", count=1)
            .drop_nulls()
        )
        require_no_sentinel(" and ".join(copy.accounts), numbers, marks, "--missing '{}'".format)
    groups = pl.concat(copy.groups)
    return {"files": copy.files, "accounts": copy.accounts, "zone": copy.zone.recorded(), "groups": groups}


class _Copy:
    def __init__(self, renamed: Mapping[str, str], marks: Sequence[str], scratch: Path, zone: Zone) -> None:
        self._renamed = renamed
        self._marks = marks
        self._scratch = scratch
        self._last_times = Tally(["source_id"], pl.col("time").max())
        self._ends = RecordEnds()
        self._categories_seen: set[str] = set()
        self.zone = zone
        self.files: list[str] = []
        self.accounts: dict[str, Counter[str]] = {}
        self.night_offsets: list[pl.DataFrame] = []
        self.groups = [pl.DataFrame(schema={"subject_id": pl.Int64, GROUP: pl.Int64})]

    def read(self, sources: Sequence[File]) -> None:
        ids: dict[object, pl.Series] = {}
        open_ends = []
        for file in sources:
            ids[file.path], facts = self._read_file(file)
            open_ends.append(facts.filter(IS_OPEN_END))
        require_shared_ids(ids, {file.path: {*file.roles.codes, *file.roles.of_subjects} for file in sources})
        for file, ends in zip(sources, open_ends, strict=True):
            if file.roles.time_unit and len(ends):  # with no calendar, the data's end says nothing of theirs
                last = ends.drop("time").join(self._last_times.total(), "source_id")
                self._write(file, last.select(ends.columns))
        self._write_ends(max(sources, key=lambda file: file.roles.onset is not None))
        if unseen := set(sources[0].roles.categories) - self._categories_seen:
            raise MotorError(f"--category {min(unseen)}: is no column, and no code that has values.")

    def _write_ends(self, file: File) -> None:
        roles = file.roles
        if not roles.onset and not roles.last_row:
            return
        events = self._ends.events(roles)
        if roles.onset and roles.onset_code not in events["code"]:
            raise MotorError(
                f"{file.path}: {roles.onset} is never yes in a row with a time, so nobody has an onset."
            )
        if events.is_empty():
            raise MotorError(f"{file.path}: has no times, so no row is the last. Leave out --last-row.")
        self._write(file, pl.concat([NO_EVENTS, events], how="diagonal"))

    def _read_file(self, file: File) -> tuple[pl.Series, pl.DataFrame]:
        """Returns its subjects, and what it says of each."""
        path, roles, form = file
        account = self._account_of(file)
        ids = pl.Series(dtype=pl.String)
        facts = []
        have_values = set()
        marks = roles.marks([roles.sex, roles.age, roles.follow_up])
        for table in tables.read_batches(path, roles.required, roles.parsers(), REMEDY, form, marks):
            have_values.add(any(name in table for name in roles.values))
            if roles.codes and len(have_values) > 1:
                raise MotorError(
                    f"{path}: only some of its files have a column of values. Give it one name in all."
                )
            account["rows"] += len(table)
            ids = pl.concat([ids, table[roles.subject].drop_nulls()]).unique()
            self._note_groups_and_zone(table, roles)
            rows = TableRows(path, table, roles, self.zone)
            self.zone = self.zone._replace(has_offsets=self.zone.has_offsets or rows.has_exact_offsets)
            account.update(rows.guesses)
            if roles.onset or (roles.last_row and roles.time):
                self._ends.add_rows(
                    table[roles.subject], rows.times, table[roles.onset] if roles.onset else None
                )
            self._write(file, self._without_missing(file, rows.events()))
            facts.append(once_each(self._without_missing(file, rows.facts())))
            show_progress("Rows read", account["rows"], None)
        every = once_each(pl.concat(facts))
        require_consistent(path, every, roles)
        self._write(file, every.filter(~IS_OPEN_END))
        if ids.is_empty() or (roles.codes and not account["kept"] + account["events"]):
            raise MotorError(f"{path}: has no row with a subject and a code. {REMEDY}")
        return ids, every

    def _account_of(self, file: File) -> Counter[str]:
        return self.accounts.setdefault(
            file.path.name if isinstance(file.path, Path) else file.path.stem, Counter()
        )

    def _note_groups_and_zone(self, table: pl.DataFrame, roles: Roles) -> None:
        if roles.group:
            subjects, group = (tables.as_id(table[column], PLAIN) for column in (roles.subject, roles.group))
            self.groups.append(pl.DataFrame({"subject_id": subjects, GROUP: group}).drop_nulls().unique())
        if roles.time and not roles.time_unit:
            if self.zone.name in (None, "UTC"):
                self.zone = self.zone._replace(name=zone_of_moments(table[roles.time]) or self.zone.name)
            self.night_offsets.append(tables.night_offsets(table[roles.time]))

    def _without_missing(self, file: File, events: pl.DataFrame) -> pl.DataFrame:
        """Such a cell of a wide table is no event. A row of a long one keeps its code."""
        is_mark = is_declared(self._marks)
        self._account_of(file)["(values that are declared missing)"] += events.select(is_mark.sum()).item()
        is_wide = pl.col("code").is_in(list(file.roles.wide.values())).fill_null(False)
        values = (pl.when(~is_mark).then(name).alias(name) for name in ("numeric_value", "text_value", SPELT))
        return events.filter(~(is_mark & is_wide)).with_columns(values)

    def _with_categories(self, events: pl.DataFrame, categories: Sequence[str]) -> pl.DataFrame:
        """Each value of such a code becomes a code of its own, as in `ward/3`."""
        is_category = (pl.col("code").is_in(list(categories)) & pl.col(SPELT).is_not_null()).fill_null(False)
        self._categories_seen.update(events.filter(is_category)["code"].unique())
        name = pl.col(SPELT).str.replace(r"^(-?\d\d?)\.0$", "${1}").str.normalize("NFC")
        return events.with_columns(
            *(
                pl.when(~is_category).then(kept).alias(kept)
                for kept in ("numeric_value", "text_value", "unit")
            ),
            code=pl.when(is_category).then(pl.col("code") + "/" + name).otherwise("code"),
        )

    def _write(self, file: File, events: pl.DataFrame) -> None:
        if file.roles.categories:
            events = self._with_categories(events, file.roles.categories)
        events = events.drop(SPELT, STATED_AT)
        events = events.insert_column(1, tables.as_id(events["source_id"], PLAIN).alias("subject_id"))
        known = events.drop_nulls("subject_id")
        kept = known.drop_nulls("code").with_columns(pl.col("code").replace(self._renamed))
        self._account_of(file).update(
            {
                "events" if file.roles.of_subjects else "kept": len(kept),
                "dropped: no subject": len(events) - len(known),
                "dropped: no code": len(known) - len(kept),
                "(with no time, as static facts)": kept["time"].null_count(),
                "(with a number)": kept["numeric_value"].count(),
                "(with a text)": kept["text_value"].count(),
            }
        )
        if file.roles.last_row:
            self._ends.add_deaths(kept)
        if file.roles.time_unit:
            self._last_times.add(kept.group_by("source_id").agg(pl.col("time").max()))
        if len(kept):
            self.files.append(str(self._scratch / f"{len(self.files)}.parquet"))
            kept.write_parquet(self.files[-1], compression="lz4")
