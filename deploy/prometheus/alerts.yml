groups:
  - name: hostcheck-findings
    rules:
      - alert: HostcheckCritical
        expr: instance_device:hostcheck_finding:max{severity="critical"}
        for: 1m
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.rule }} on {{ $labels.device }}"
          description: "On the host, `hostcheck run` gives the evidence and `hostcheck fix` the plan."

      - alert: HostcheckWarning
        expr: instance_device:hostcheck_finding:max{severity="warning"}
        for: 5m
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.rule }} on {{ $labels.device }}"
          description: "On the host, `hostcheck run` gives the evidence and `hostcheck fix` the plan."

      # Healthy links wander by more than tenfold far below 1e-8.
      - alert: HostcheckErrorRatioGrowing
        expr: |
          instance_nic:hostcheck_port_fec_errors:ratio2h > 1e-8
          and
          instance_nic:hostcheck_port_fec_errors:ratio2h >= 10 * instance_nic:hostcheck_port_fec_errors:ratio2h offset 1d
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: the error ratio before FEC on {{ $labels.nic }} has grown tenfold in a day"

  - name: hostcheck-agent
    rules:
      - alert: HostcheckSilent
        expr: instance:hostcheck_silent:group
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
