groups:
  - name: fm-guardian
    rules:
      - alert: GuardianSilent
        # The second half covers a host that is down, or whose file has vanished, for a day.
        expr: >-
          time() - fm_guardian_last_pass_timestamp_seconds > 300
          or time() - max_over_time(fm_guardian_last_pass_timestamp_seconds[1d]) > 300
        labels:
          severity: critical
        annotations:
          summary: "fm-guardian on {{ $labels.instance }} has finished no pass for 5 minutes"

      - alert: HomeDead
        expr: fm_guardian_home_class{class="dead"} == 1 unless ignoring (class) fm_guardian_home_paused == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.home }} on {{ $labels.instance }} has work and no session"

      - alert: HomeLapsed
        expr: fm_guardian_home_class{class=~"lapsed|skip"} == 1 unless ignoring (class) fm_guardian_home_paused == 1
        # A long turn is a lapse too, so this waits as long as wedge_after does.
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.home }} on {{ $labels.instance }} has been unsupervised for 30 minutes"

      - alert: AlarmsReachNobody
        expr: fm_guardian_alarms_reaching_nobody == 1
        labels:
          severity: critical
        annotations:
          summary: "No alarm channel of fm-guardian on {{ $labels.instance }} works"

      - alert: AgentStopped
        expr: >-
          fm_guardian_agent_state{state=~"asking|error|stalled|crashed"} == 1
          unless ignoring (state) fm_guardian_agent_paused == 1
        # As long as wedge_after, so that a worker's own session hears first.
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.agent }} on {{ $labels.instance }} has had the state {{ $labels.state }} for 30 minutes"

      - alert: MonitorDown
        expr: fm_guardian_monitor_up == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "No agent on {{ $labels.instance }} is watched: the monitor of fm-guardian is down"
