"""A naive model of the rules, written from docs/reference/rules.md. It shares no code with them."""


class Reference:
    def __init__(self, roles):
        self.roles = roles
        self.states = dict.fromkeys(roles, "active")
        self.min_processes, self.min_signers = 2, 1
        self.records = {}
        self.format, self.require = 1, []

    def all(self, kind):
        return {key: r for key, r in self.records.items() if type(r).__name__ == kind}

    def revoked(self, record):
        return self.states[record.signer] == "revoked"

    def withdrawn(self, key):
        return any(record.target == key for record in self.all("Withdrawal").values())

    def aside(self, run):
        return any(
            record.run == run and not self.withdrawn(key) and not self.revoked(record)
            for key, record in self.all("SetAside").items()
        )

    def directly(self, key, row):
        run = self.records[key]
        if run.end != "complete":
            return {"failed": "no", "void": "void"}[run.end]
        if run.masks == row.masks:
            return "yes" if run.outcome == row.outcome else "no"
        views = [
            j for j in self.all("Rejudgement").values() if (j.run, j.masks) == (key, row.masks)
        ]
        if any(view.outcome != row.outcome for view in views):
            return "no"
        return "yes" if any(not self.revoked(view) for view in views) else "unknown"

    def agrees(self, key, row):
        answer = self.directly(key, row)
        for other, twin in self.all("Run").items():
            if (
                answer == "unknown"
                and self.directly(other, row) == "yes"
                and not (self.revoked(twin) or self.aside(other))
                and twin.outputs["out"].raw == self.records[key].outputs["out"].raw
            ):
                return "yes"
        return answer

    def against(self, row):
        neutral = self.good_traces(row)
        return {
            key: self.agrees(key, row)
            for key, run in self.all("Run").items()
            if self.agrees(key, row) in ("no", "unknown")
            and (run.instrument is None or run.instrument.must_agree or (run.trace and neutral))
        }

    def good_traces(self, row):
        return [
            key
            for key, run in self.all("Run").items()
            if run.trace and self.agrees(key, row) == "yes" and not self.aside(key)
        ]

    def meets_requirements(self, row):
        trace = self.records.get(row.trace)
        sources = [self.records[key].source for key in row.evidence]
        return (
            row.format <= self.format
            and set(row.require) == set(self.require)
            and (not row.trace or (row.trace in self.good_traces(row) and not self.revoked(trace)))
            and ("traced" not in self.require or bool(trace and not trace.trace.gaps))
            and ("committed" not in self.require or all(s and s.clean for s in sources))
        )

    def is_as_strict(self, row):
        return self.format == 1 or (
            set(row.require) >= set(self.require)
            and row.min_processes >= self.min_processes
            and row.min_signers >= self.min_signers
        )

    def support(self, evidence):
        runs = [self.records[key] for key in evidence if not self.aside(key)]
        runs = [r for r in runs if not (self.revoked(r) or r.instrument or r.grade == "attested")]
        return len({run.process.pid for run in runs}), len({run.signer for run in runs})

    def standing(self, key):
        row = self.records[key]
        answers = [answer for run, answer in self.against(row).items() if not self.aside(run)]
        processes, signers = self.support(row.evidence)
        if self.withdrawn(key):
            return "withdrawn"
        if "no" in answers:
            return "contested"
        if self.revoked(row) or processes < row.min_processes or signers < row.min_signers:
            return "unsupported"
        if "traced" in row.require and (
            self.aside(row.trace) or self.revoked(self.records[row.trace])
        ):
            return "unsupported"
        return "unresolved" if answers else "certified"

    def may(self, record, role):
        return self.states[record.signer] == "active" and role in self.roles[record.signer]

    def admits_row(self, row):
        runs = [self.records[key] for key in row.evidence]
        processes, signers = self.support(row.evidence)
        return (
            self.may(row, "certify")
            and all(run.end == "complete" for run in runs)
            and all(
                (r.route, r.masks, r.outcome) == (row.route, row.masks, row.outcome) for r in runs
            )
            and all(run.outputs["out"].hidden <= 0.9 * run.outputs["out"].leaves for run in runs)
            and not any(map(self.aside, row.evidence))
            and all(map(self.aside, self.against(row)))
            and sorted(row.set_aside) == sorted(self.against(row))
            and len(set(row.evidence)) == len(row.evidence)
            and row.processes == processes >= self.min_processes
            and signers >= self.min_signers
            and self.meets_requirements(row)
            and not any(
                (other.route, other.masks) == (row.route, row.masks)
                and self.standing(key) == "certified"
                and self.is_as_strict(other)
                for key, other in self.all("Row").items()
            )
        )
