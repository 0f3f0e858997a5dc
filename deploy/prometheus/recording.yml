groups:
  - name: hostcheck-fleet
    rules:
      - record: instance:hostcheck_status:max
        expr: max by (instance) (hostcheck_status)

      - record: status:hostcheck_hosts:count
        expr: count_values("status", instance:hostcheck_status:max)

      - record: instance_device:hostcheck_finding:max
        expr: max by (instance, rule, scope, severity, device) (hostcheck_device_finding)

      # A host that was paused when last heard may be down for its maintenance.
      - record: instance:hostcheck_silent:group
        expr: |
          (
            group by (instance) (up{job="hostcheck"} == 0)
            or
            group by (instance) (last_over_time(hostcheck_paused[1d]) unless hostcheck_paused)
          )
          unless on (instance) last_over_time(hostcheck_paused[1d]) == 1

      - record: instance:hostcheck_partly_checked:group
        expr: group by (instance) (max by (instance) (hostcheck_coverage{coverage="full"}) == 0)

      - record: rule:hostcheck_failing_hosts:sum
        expr: sum by (rule) (max by (instance, rule) (hostcheck_rule_failed))

      - record: rule:hostcheck_skipping_hosts:sum
        expr: sum by (rule) (max by (instance, rule) (hostcheck_rule_skipped))

      - record: firmware:hostcheck_fabric_nics:count
        expr: count by (firmware) (max by (instance, nic, firmware) (hostcheck_nic_info{role="fabric"}))

      # Ten minutes hold several of the timer's runs.
      - record: instance_nic:hostcheck_port_pause_received_seconds:rate10m
        expr: max by (instance, nic) (rate(hostcheck_port_pause_received_seconds_total[10m]))

      - record: instance_nic:hostcheck_port_pause_sent_seconds:rate10m
        expr: max by (instance, nic) (rate(hostcheck_port_pause_sent_seconds_total[10m]))

      # Two hours hold several of mlxlink's readings. A driver that does not count the wire has its line rate instead.
      - record: instance_nic:hostcheck_port_fec_errors:ratio2h
        expr: |
          max by (instance, nic) (
            rate(hostcheck_port_fec_corrected_errors_total[2h]) / (8 * rate(hostcheck_port_wire_bytes_total[2h]) > 0)
            or
            rate(hostcheck_port_fec_corrected_errors_total[2h])
              / on (instance, job, nic, port) group_left () (8 * hostcheck_port_rate_bytes_per_second)
          )

      # This carries itself forward for a week, which costs far less than looking back over one.
      - record: instance_rule:hostcheck_rule_last_checked:timestamp
        expr: |
          (min by (instance, rule) (hostcheck_rule_skipped) == 0) + time()
          or
          last_over_time(instance_rule:hostcheck_rule_last_checked:timestamp[1h]) > time() - 7 * 86400

  # These rules join the hosts' alarms into causes. Each reads those above it, so they must stay in one group.
  # The label `cause` names a host, a job or the network, and then a rule.
  - name: hostcheck-causes
    rules:
      # Every alarm. A host that has stopped reporting keeps its last ones, unless it was paused.
      - record: alarm:hostcheck_standing:group
        expr: |
          group by (instance, rule, scope, severity, device, role, cause, summary, job_id) (
            hostcheck_alarm_info{cause!=""}
            or
            label_join(hostcheck_alarm_info{cause=""}, "cause", " ", "instance", "rule")
            or on (instance, rule, scope, severity, device)
            label_replace(
              label_join(hostcheck_device_finding{severity!="info"}, "cause", " ", "instance", "rule"),
              "role", "source", "", ""
            )
          )
          or on (instance)
          (
            alarm:hostcheck_standing:group
            unless on (instance) hostcheck_status
            and on (instance) (last_over_time(hostcheck_paused[1d]) == 0)
          )

      - record: alarm_link:hostcheck_live:max
        expr: |
          max by (instance, rule, scope, device, role, cause, link) (
            hostcheck_alarm_link{cause!=""}
            or
            label_join(hostcheck_alarm_link{cause=""}, "cause", " ", "instance", "rule")
          )

      # Each victim with the strongest source that has reached it in the last ten minutes.
      # A victim whose event is over keeps the source that it had.
      - record: alarm:hostcheck_explained:group
        expr: |
          group by (instance, rule, scope, device, cause, source) (
            topk by (instance, rule, scope, device, cause) (1,
              topk by (link) (1,
                label_replace(last_over_time(alarm_link:hostcheck_live:max{role="source"}[10m]), "source", "$1", "cause", "(.*)")
              )
              >= on (link) group_right (source)
              alarm_link:hostcheck_live:max{role="victim"}
            )
          )
          or on (instance, rule, scope, device, cause)
          (
            alarm:hostcheck_explained:group
            and on (instance, rule, scope, device, cause) alarm:hostcheck_standing:group
            unless on (instance, rule, scope, device, cause) alarm_link:hostcheck_live:max{role="victim"}
          )

      - record: alarm:hostcheck_unexplained:group
        expr: |
          group by (instance, rule, scope, severity, device, role, cause) (alarm:hostcheck_standing:group)
          unless on (instance, rule, scope, device, cause) alarm:hostcheck_explained:group

      # A victim with no source waits two minutes, since the timer may not yet have run on the source.
      - record: alarm:hostcheck_victim:group
        expr: |
          group without (source) (
            label_replace(
              group by (instance, rule, scope, severity, device, source) (
                alarm:hostcheck_standing:group
                * on (instance, rule, scope, device, cause) group_left (source)
                alarm:hostcheck_explained:group
              ),
              "cause", "$1", "source", "(.*)"
            )
          )
          or
          group without (role) (
            alarm:hostcheck_unexplained:group{role="victim"}
            and ignoring (severity) alarm:hostcheck_unexplained:group offset 2m
          )

      # Victims that have no source get one with no `instance`, which stands for the network or the job.
      - record: alarm:hostcheck_source:group
        expr: |
          group without (role) (alarm:hostcheck_unexplained:group{role="source"})
          or on (cause)
          group by (rule, scope, severity, cause) (
            alarm:hostcheck_victim:group and ignoring (role) alarm:hostcheck_unexplained:group{role="victim"}
          )

      # What the alerts fire on. A victim ends with its source. A source is critical if it, or one of its victims,
      # was critical in the last ten minutes. Otherwise a storm that dips below the limit would page twice.
      - record: alarm:hostcheck_alert:group
        expr: |
          label_replace(
            label_replace(
              (
                alarm:hostcheck_source:group{severity="warning"}
                and on (cause) last_over_time(alarm:hostcheck_victim:group{severity="critical"}[10m])
                or
                alarm:hostcheck_source:group{severity="warning"}
                and ignoring (severity) last_over_time(alarm:hostcheck_source:group{severity="critical"}[10m])
              )
              unless on (cause) alarm:hostcheck_source:group{severity="critical"},
              "severity", "critical", "", ""
            )
            or ignoring (severity) alarm:hostcheck_source:group,
            "role", "source", "", ""
          )
          or
          label_replace(alarm:hostcheck_victim:group and on (cause) alarm:hostcheck_source:group, "role", "victim", "", "")
