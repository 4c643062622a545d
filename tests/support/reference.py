"""A naive model of the rules, written from docs/reference/rules.md. It shares no code with them."""

import copy


def cited(claim):
    members = getattr(claim, "members", [claim])
    return {member.outcome: member.evidence for member in members}


def is_set(claim):
    return hasattr(claim, "members")


def has_tolerance(claim):
    return any(mask.action == "tolerance" for mask in claim.mask_set.masks.values())


def conflict(one, other):
    for name in set(one) & set(other):
        a, b = one[name].split(" #"), other[name].split(" #")
        if any(x != y for x, y in zip(a, b, strict=False)):
            return True
    return False


class Reference:
    def __init__(self, roles):
        self.roles = roles
        self.states = dict.fromkeys(roles, "active")
        self.min_processes, self.min_signers = 2, 1
        self.records = {}
        self.format, self.require = 1, []

    def all(self, kind):
        return {key: r for key, r in self.records.items() if type(r).__name__ == kind}

    def claims(self):
        return self.all("Row") | self.all("OutcomeSet")

    def revoked(self, record):
        return self.states[record.signer] == "revoked"

    def withdrawn(self, key):
        return any(record.target == key for record in self.all("Withdrawal").values())

    def aside(self, run):
        return any(
            record.run == run and not self.withdrawn(key) and not self.revoked(record)
            for key, record in self.all("SetAside").items()
        )

    def trusted(self, key):
        return not (self.aside(key) or self.revoked(self.records[key]))

    def views(self, key, row):
        """The records that judge a run under the row's masks."""
        run = self.records[key]
        if run.masks == row.masks or run.end != "complete":
            return [run]
        return [j for j in self.all("Rejudgement").values() if (j.run, j.masks) == (key, row.masks)]

    def directly(self, key, row, outcome):
        run, views = self.records[key], self.views(key, row)
        if run.end == "void":
            return "void"
        if any(view.outcome != outcome for view in views):
            return "no"
        return "yes" if any(v is run or not self.revoked(v) for v in views) else "unknown"

    def same_bytes(self, key, other):
        a, b = (self.records[k].outputs.get("out") for k in (key, other))
        return bool(a and b and a.raw == b.raw)

    def gives(self, key, row, outcome):
        answer = self.directly(key, row, outcome)
        if answer == "unknown" and any(
            self.same_bytes(key, other)
            and self.directly(other, row, outcome) == "yes"
            and self.trusted(other)
            for other in self.all("Run")
        ):
            return "yes"
        return answer

    def agrees(self, key, row):
        answers = [self.gives(key, row, outcome) for outcome in cited(row)]
        return next(one for one in ("yes", "unknown", "no", "void") if one in answers)

    def counts(self, run, row):
        if run.end == "void":
            return False
        if run.instrument is None or run.instrument.must_agree:
            return True
        return bool(run.trace and self.good_traces(row))

    def against(self, row):
        """All that count and do not agree, whether or not they are set aside or elsewhere."""
        answers = {key: self.agrees(key, row) for key in self.all("Run")}
        return {
            k: a for k, a in answers.items() if a != "yes" and self.counts(self.records[k], row)
        }

    def good_traces(self, row):
        return [
            key
            for key, run in self.all("Run").items()
            if run.trace and self.agrees(key, row) == "yes" and not self.aside(key)
        ]

    def old_traces(self):
        runs = self.all("Run").items()
        return sorted(k for k, r in runs if r.format == 2 and r.trace and r.end != "void")

    def toolchain(self, key, row):
        run = self.records[key]
        if run.format == 3:
            return run.toolchain
        if run.trace:
            return run.trace.packages
        found = {}
        for trace in filter(self.trusted, row.old_traces):
            for name, version in self.toolchain(trace, row).items():
                versions = {self.toolchain(one, row).get(name, version) for one in row.old_traces}
                if len(versions) == 1:
                    found[name] = version
        return found

    def yardsticks(self, row):
        """The runs that agree, or that once did."""
        evidence = [key for keys in cited(row).values() for key in keys]
        live = [key for key in self.all("Run") if not self.aside(key)]
        found = [
            key
            for key in live
            if key in evidence
            or self.agrees(key, row) == "yes"
            or any(view.outcome in cited(row) for view in self.views(key, row))
        ]
        found += [
            key
            for key in live
            if self.records[key].masks != row.masks
            and any(self.same_bytes(key, other) for other in found)
        ]
        return found + (evidence if all(map(self.aside, evidence)) else [])

    def is_portable(self, row):
        return "portable" in [*self.require, *getattr(row, "require", [])]

    def lines(self, row):
        """For each run that is against the row or elsewhere, its line of the table."""
        against = {key: a for key, a in self.against(row).items() if not self.aside(key)}
        yardsticks = self.yardsticks(row) if "no" in against.values() else []
        lines = {key: self.line(key, row, against, yardsticks) for key in against}

        def result(key):
            view = self.views(key, row)[0]
            return view.outcome and (is_set(row) or has_tolerance(row) or view.outcome)

        def can_confirm(key):
            is_judged = not all(map(self.revoked, self.views(key, row)))
            return self.trusted(key) and self.records[key].grade != "attested" and is_judged

        confirmed = (key for key in lines if lines[key] == "elsewhere" and can_confirm(key))
        repeated = set(map(result, confirmed)) - {None}
        return {
            key: "elsewhere" if line == "alone" and result(key) in repeated else line
            for key, line in lines.items()
        }

    def line(self, key, row, against, yardsticks):
        run, is_loose = self.records[key], is_set(row) or has_tolerance(row)

        def near(other):
            return not conflict(self.toolchain(key, row), self.toolchain(other, row))

        def ending(other, view):
            if is_loose:
                return view.end
            return view.outcome or f"exit {self.records[other].exit}"

        def endings(other):
            return {ending(other, view) for view in self.views(other, row)}

        if against[key] == "unknown":
            return "unjudged"
        if row.format < 3 or self.is_portable(row) or not yardsticks or any(map(near, yardsticks)):
            return "dissent"
        if len(endings(key)) > 1:
            return "dissent"
        for other, answer in against.items():
            if answer == "no" and near(other) and not is_loose and endings(other) != endings(key):
                return "dissent"
        for other, second in self.all("Run").items():
            if (
                (other in against or second.trace)
                and self.agrees(other, row) == "no"
                and near(other)
                and second.process != run.process
                and second.grade != "attested"
                and self.trusted(other)
                and any(
                    {ending(other, view)} == endings(key) and not self.revoked(view)
                    for view in self.views(other, row)
                )
            ):
                return "elsewhere"
        return "alone"

    def trailers(self, key, record):
        """The Contests and Elsewhere lines of a record that is not yet among `records`."""
        if hasattr(record, "min_processes"):
            lines = sorted(self.lines(record).items())
            return [f"Elsewhere: {run} {key}" for run, line in lines if line == "elsewhere"]
        if not hasattr(record, "end"):
            return []
        target = getattr(record, "run", key)
        after = copy.copy(self)
        after.records = self.records | {key: record}
        run, contests, elsewhere = after.records[target], [], []
        for name, claim in sorted(self.claims().items()):
            if self.withdrawn(name) or self.aside(target):
                continue
            if record.masks != claim.masks and run.end != "failed":
                continue
            differs = record.outcome not in cited(claim) and self.counts(run, claim)
            own = run.toolchain or (run.trace.packages if run.trace else {})
            evidence = [k for keys in cited(claim).values() for k in keys if not self.aside(k)]
            is_near = any(
                self.records[k].format == 3 and not conflict(self.records[k].toolchain, own)
                for k in evidence
            )
            was, now = (set(one.lines(claim).values()) for one in (self, after))
            is_new = claim.format == 3 and "dissent" in now - was
            if differs and (is_near or claim.format < 3 or self.is_portable(claim)):
                contests.append(f"Contests: {name}")
            elif is_new and any(
                after.same_bytes(target, k) and self.records[k].masks != claim.masks
                for k in self.all("Run")
            ):
                # A repeat need not tell what its bytes show of a run under other masks.
                return None
            elif is_new:
                contests.append(f"Contests: {name}")
            elif differs:
                elsewhere.append(f"Elsewhere: {target} {name}")
        return contests + elsewhere

    def meets(self, row, requirement):
        trace, runs = self.records.get(row.trace), [self.records[key] for key in row.evidence]
        if requirement == "traced":
            is_whole = bool(trace and trace.trace and not trace.trace.gaps)
            return is_whole and (self.format < 3 or trace.format == 3)
        if requirement == "exact" and has_tolerance(row):  # Or else stdout is no product.
            return self.format == 3 and len({run.outputs["out"].raw for run in runs}) == 1
        return requirement != "committed" or all(run.source and run.source.clean for run in runs)

    def meets_requirements(self, row):
        return (
            row.format <= self.format
            and set(row.require) == set(self.require)
            and (row.format == 3 or "portable" not in row.require)
            and (not row.trace or (row.trace in self.good_traces(row) and self.trusted(row.trace)))
            and all(self.meets(row, one) for one in self.require)
        )

    def is_as_strict(self, row):
        return self.format == 1 or (
            all(one in row.require and self.meets(row, one) for one in self.require)
            and row.min_processes >= self.min_processes
            and row.min_signers >= self.min_signers
        )

    def judges(self, key, row):
        views = self.views(key, row) if row.format == 3 else [self.records[key]]
        usable = [v for v in views if v.outcome and v.masks == row.masks and not self.revoked(v)]
        return {view.signer for view in usable}

    def support(self, evidence, row):
        """The processes, the signers, and whether one is a control."""
        runs = {}
        for key in evidence:
            run = self.records[key]
            is_plain = not run.instrument or (row.format == 3 and (run.trace or is_set(row)))
            if self.trusted(key) and run.grade != "attested" and is_plain and self.judges(key, row):
                runs[key] = run
        signers = {run.signer for key, run in runs.items() if run.signer in self.judges(key, row)}
        processes = {run.process.pid for run in runs.values()}
        has_control = any(not run.instrument for run in runs.values())
        return len(processes), max(len(signers), bool(runs)), has_control

    def standing(self, key):
        row = self.records[key]
        lines = set(self.lines(row).values())
        if self.withdrawn(key):
            return "withdrawn"
        if "dissent" in lines:
            return "contested"
        for evidence in cited(row).values():
            processes, signers, has_control = self.support(evidence, row)
            if processes < row.min_processes or signers < row.min_signers or not has_control:
                return "unsupported"
        if self.revoked(row):
            return "unsupported"
        if "traced" in getattr(row, "require", []) and not self.trusted(row.trace):
            return "unsupported"
        if lines - {"elsewhere"}:
            return "unresolved"
        return "recorded" if is_set(row) else "certified"

    def may(self, record, role):
        return self.states[record.signer] == "active" and role in self.roles[record.signer]

    def is_evidence(self, key, row):
        run, views = self.records[key], self.views(key, row)
        return (
            run.route == row.route
            and (run.masks == row.masks or (row.format == 3 and self.judges(key, row)))
            and all(view.outcome == row.outcome for view in views)
            and all(v.outputs["out"].hidden <= 0.9 * v.outputs["out"].leaves for v in views)
            and not self.aside(key)
        )

    def repeats(self, row, other):
        same = (other.format, other.outcome, set(other.trusts)) == (3, row.outcome, set(row.trusts))
        return (other.route, other.masks) == (row.route, row.masks) and (same or row.format < 3)

    def admits_row(self, row):
        processes, signers, has_control = self.support(row.evidence, row)
        return (
            self.may(row, "certify")
            and all(self.is_evidence(key, row) for key in row.evidence)
            and row.old_traces == (self.old_traces() if row.format == 3 else [])
            and (row.format == 3 or not row.trusts)
            and set(self.lines(row).values()) <= {"elsewhere"}
            and sorted(row.set_aside) == sorted(filter(self.aside, self.against(row)))
            and len(set(row.evidence)) == len(row.evidence)
            and row.processes == processes >= self.min_processes
            and signers >= self.min_signers
            and has_control
            and self.meets_requirements(row)
            and not any(
                self.repeats(row, other)
                and self.standing(key) == "certified"
                and self.is_as_strict(other)
                for key, other in self.all("Row").items()
            )
        )
