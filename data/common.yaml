---
lookup_options:
  tautline::resources: { merge: deep }
  tautline::targets: { merge: deep }
