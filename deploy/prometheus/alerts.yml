groups:
  - name: hostcheck-findings
    rules:
      # A summary's figures and a host's jobs change while a fault stands. As labels they would begin a new alert,
      # and so a new page, each time. That is why the annotations look them up.
      - alert: HostcheckCritical
        expr: alarm:hostcheck_alert:group{severity="critical"}
        for: 1m
        annotations: &about_the_alarm
          summary: |-
            {{- $which := printf "{instance=%q, rule=%q, scope=%q, device=%q}" $labels.instance $labels.rule $labels.scope $labels.device -}}
            {{- if not $labels.instance -}}
              {{- $which = printf " and on (instance, rule, scope, device) alarm:hostcheck_victim:group{cause=%q}" $labels.cause -}}
              {{ $labels.cause }}: no reporting host is the source. For example,{{ " " }}
            {{- end -}}
            {{- with print "alarm:hostcheck_standing:group" $which | query -}}
              {{- $alarm := (. | sortByLabel "instance" | sortByLabel "severity" | first).Labels -}}
              {{ $alarm.instance }}: {{ or $alarm.summary (printf "%s on %s" $alarm.rule $alarm.device) }}
            {{- end -}}
          # A job that died of the fault is still named for ten minutes.
          job_id: |-
            {{- $hosts := printf "instance=%q" $labels.instance -}}
            {{- if not $labels.instance }}{{ $hosts = "instance!=''" }}{{ end -}}
            {{- $alarms := printf "last_over_time(alarm:hostcheck_standing:group{%s, rule=%q, job_id!=''}[10m])" $hosts $labels.rule -}}
            {{- if not $labels.instance -}}
              {{- $alarms = printf "%s and on (instance) alarm:hostcheck_victim:group{cause=%q}" $alarms $labels.cause -}}
            {{- end -}}
            {{- range $number, $job := printf "group by (job_id) (%s)" $alarms | query | sortByLabel "job_id" -}}
              {{ if $number }},{{ end }}{{ $job.Labels.job_id }}
            {{- end -}}
          description: |-
            {{- if eq $labels.role "victim" -}}
              This host is only a victim. See the alert of the cause: {{ $labels.cause }}.
            {{- else -}}
              {{- with printf "count(group by (instance) (alarm:hostcheck_victim:group{cause=%q, instance!=%q}))" $labels.cause $labels.instance | query -}}
                Hosts affected by it: {{ . | first | value }}.{{ " " }}
              {{- end -}}
              {{- if $labels.instance -}}
                On the host, `hostcheck run` shows the evidence, and `hostcheck fix` prints the fixes.
              {{- else -}}
                Run `hostcheck compare` on the reports of these hosts. It names the switches or the job to look at.
              {{- end -}}
            {{- end -}}

      - alert: HostcheckWarning
        expr: alarm:hostcheck_alert:group{severity="warning"}
        for: 5m
        annotations: *about_the_alarm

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

      - alert: HostcheckCoveragePartial
        expr: instance:hostcheck_partly_checked:group
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: hostcheck cannot see all of the host, so a fault may go unreported"
          description: "On the host, `hostcheck run` says what was not seen, and why."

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
