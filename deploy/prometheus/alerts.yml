groups:
  - name: hostcheck-findings
    rules:
      - alert: HostcheckCritical
        expr: max by (instance, rule, scope, severity) (hostcheck_finding{severity="critical"})
        for: 1m
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.rule }}"
          description: "`hostcheck run` on the host gives the devices, the evidence and the fix."

      - alert: HostcheckWarning
        expr: max by (instance, rule, scope, severity) (hostcheck_finding{severity="warning"})
        for: 5m
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.rule }}"
          description: "`hostcheck run` on the host gives the devices, the evidence and the fix."

  - name: hostcheck-agent
    rules:
      # A host that was paused when last heard may be down for its maintenance.
      - alert: HostcheckSilent
        expr: |
          (
            group by (instance) (up{job="hostcheck"} == 0)
            or
            group by (instance) (last_over_time(hostcheck_paused[1d]) unless hostcheck_paused)
          )
          unless on (instance) last_over_time(hostcheck_paused[1d]) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: no metrics from hostcheck"

      - alert: HostcheckStale
        expr: |
          group by (instance) (
            hostcheck_stale == 1
            or
            time() - hostcheck_last_run_timestamp_seconds > 900 unless hostcheck_stale
          )
          unless on (instance) hostcheck_paused == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: hostcheck has stopped checking, and its metrics are old"

      - alert: HostcheckRuleSkipped
        expr: |
          min by (instance, rule) (hostcheck_rule_skipped) == 1
          and instance_rule:hostcheck_rule_last_checked:timestamp
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.rule }} used to be checked, and is now skipped"

      - alert: HostcheckConfigRejected
        expr: max by (instance) (hostcheck_config_last_reload_successful == 0)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: hostcheck rejected its new config, and would not start with it"
