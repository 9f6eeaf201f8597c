# A vendor's YAML as one resource. Drop a document, and the next run removes its object.
tautline_bundle { 'guestbook':
  namespace => 'guestbook',
  prune     => true,
  content   => @(YAML),
    apiVersion: v1
    kind: Namespace
    metadata: { name: guestbook }
    ---
    apiVersion: v1
    kind: ConfigMap
    metadata: { name: settings }
    data: { greeting: hello }
    | YAML
}
