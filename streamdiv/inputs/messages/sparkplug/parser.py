"""The session protocol: births, data, deaths and rebirth requests."""

from typing import Any

from streamdiv.core.readings import Sensor
from streamdiv.core.times import HOUR, SECOND, to_micros
from streamdiv.inputs.messages.formats.base import ParsedReading, ParseResults, PayloadParser
from streamdiv.inputs.messages.limits import MAX_DEVICES, MAX_FEATURES, MAX_READINGS, evict_oldest
from streamdiv.inputs.messages.rejections import DecodeError, RejectionCause
from streamdiv.inputs.messages.routing import Route, create_sensor
from streamdiv.inputs.messages.sparkplug.metrics import BOOLEAN, MetricReader, ValuesByTime, find_bd_seq
from streamdiv.inputs.messages.sparkplug.network import Device, Node
from streamdiv.inputs.messages.sparkplug.protobuf import Payload, parse_protobuf
from streamdiv.inputs.messages.sparkplug.topics import Address, parse_topic
from streamdiv.inputs.messages.state import Command
from streamdiv.inputs.messages.timestamps import MAX_TIME, MIN_SYNCHRONIZED_TIME

type _Results = list[ParsedReading | DecodeError]

_SEQUENCE_MODULUS = 256
# A rebirth makes a node send all of its metrics to every host, so the interval between requests doubles up to this.
_MIN_REQUEST_INTERVAL, _MAX_REQUEST_INTERVAL = 60 * SECOND, HOUR


class SparkplugParser(PayloadParser):
    """A node or a device is the sensor `group/node` or `group/node/device`, and its metrics are the features."""

    def parse_payload(self, route: Route, payload: bytes, arrival: int, retained: bool) -> ParseResults:
        if (address := parse_topic(route.topic)) is None:
            raise DecodeError(RejectionCause.NOT_A_READING, "not a message of an edge node")
        message = parse_protobuf(payload)
        node = self._get_node(address)
        self._context.has_new_values = True
        match address.message_type:
            case "BIRTH":
                results = self._handle_birth(node, address, route, message, arrival, retained)
            case "DATA":
                results = self._handle_data(node, address, route, message, arrival, retained)
            case _:
                results = self._handle_death(node, address, message, arrival, retained)
        return results or [
            DecodeError(RejectionCause.NOT_A_READING, f"a Sparkplug {address.message_type} without values")
        ]

    def restore_device(self, route: Route, node: Node, device: Device) -> None:
        """Apply this subscription's settings to a stored device, and continue to hold its values."""
        address = parse_topic(route.topic)
        assert address
        self._configure_device(device, address, route)
        device.values = {name: value for name, value in device.values.items() if self._resolve_column(device, name)}
        self._context.holds.start_timer(node, device)

    def _handle_birth(
        self, node: Node, address: Address, route: Route, message: Any, arrival: int, retained: bool
    ) -> _Results:
        previous, birth_time = node.devices.get(address.device_id), 1000 * message.timestamp or arrival
        is_stored = retained or address.is_certificate
        if is_stored and (birth_time < node.birth_time or (previous and birth_time <= previous.birth_time)):
            return []
        # A node's backlog is in order, but the broker's copy of a birth may be older than a change or a death.
        is_current = not address.is_certificate and (not retained or node.birth_time > 0)
        device = self._configure_device(Device(route.topic, birth_time), address, route)
        reader = MetricReader(message, device, is_birth=True)
        if previous:
            device.mean_interval, device.interval_count = previous.mean_interval, previous.interval_count
            device.hold_interval = previous.hold_interval
            previous.end_session()
        if not address.device_id:
            for other in node.devices.values():
                if not is_stored or other.birth_time < birth_time:
                    other.end_session()
            node.birth_time, node.bd_seq, node.seq = birth_time, find_bd_seq(message), None
        self._add_device(node, address, device)
        node.unanswered_request_count = 0
        if not is_current:
            return []
        self._check_sequence(node, address, message, arrival)
        return self._apply_metrics(node, device, reader, arrival, retained, is_birth=True)

    def _handle_data(
        self, node: Node, address: Address, route: Route, message: Any, arrival: int, retained: bool
    ) -> _Results:
        if (device := node.devices.get(address.device_id)) is None:
            device = self._configure_device(Device(route.topic), address, route)
            self._add_device(node, address, device)
        reader = MetricReader(message, device, is_birth=False)
        self._check_sequence(node, address, message, arrival)
        if reader.needs_birth or not device.birth_time:
            self._request_rebirth(node, address, arrival)
        if reader.needs_birth:
            device.is_waiting = True
            remedy = "a rebirth was requested" if self.settings.rebirth else "restart the node, or set rebirth = true"
            reader.errors.append(DecodeError(RejectionCause.NO_BIRTH, remedy))
        return self._apply_metrics(node, device, reader, arrival, retained, is_birth=False)

    def _handle_death(self, node: Node, address: Address, message: Any, arrival: int, retained: bool) -> _Results:
        if address.device_id:
            self._check_sequence(node, address, message, arrival)
            devices, sessions_behind = [node.devices[key] for key in [address.device_id] if key in node.devices], 0
        else:
            bd_seq = find_bd_seq(message)
            sessions_behind = 0 if bd_seq is None or node.bd_seq is None else (node.bd_seq - bd_seq) % _SEQUENCE_MODULUS
            if address.is_certificate or 0 < sessions_behind < _SEQUENCE_MODULUS // 2:
                return []  # the will of a connection that the node has already replaced
            devices = list(node.devices.values())
        holds, results = self._context.holds, []
        if node.is_online and not retained:
            # The devices' last readings get the same time, so that they share one silence. A will's own timestamp is
            # that of the connection.
            results += holds.release_holds(arrival)
            time = holds.get_node_time(node, arrival)
            results += [row for device in devices for row in device.build_rows(time, device.values)]
        node.is_online &= bool(address.device_id)
        if not sessions_behind:  # otherwise the death is not known to be this session's, and more data revokes it
            for device in devices:
                device.end_session()
        self._context.has_new_definitions = True
        return [*results]

    def _apply_metrics(
        self, node: Node, device: Device, reader: MetricReader, arrival: int, retained: bool, is_birth: bool
    ) -> _Results:
        """Update the device's current values. Return the holds that are due, then the message's own readings."""
        holds, errors = self._context.holds, reader.errors
        for name, reason in reader.excluded_metrics.items():
            if self._extractor.resolve_feature(name):
                self._extractor.record_exclusion(name, reason)
        current = self._select_features(device, reader.current, errors)
        newest_time = current[-1][0] if current else 0
        results: _Results = []
        now = 0
        if not retained:
            if newest_time:
                holds.observe_timestamp(node, newest_time, arrival, is_birth)
            results += holds.release_holds(arrival)
            now = holds.get_node_time(node, arrival)
        if not node.is_online:
            node.is_online = self._context.has_new_definitions = True
            for sibling in node.devices.values():
                holds.start_timer(node, sibling, holds.get_node_time(node, arrival) - node.clock_lead)

        if is_birth and current:  # it states the present values, but may give the times of their last changes
            current = [
                (max(newest_time, now), {name: value for _, values in current for name, value in values.items()})
            ]
        if not (now or all(time for time, _ in current)):
            errors.append(DecodeError(RejectionCause.STALE))
            current = [(time, values) for time, values in current if time]
        for time, values in self._select_features(device, reader.historical, errors) if reader.historical else ():
            results += device.build_rows(time, values) if time else [DecodeError(RejectionCause.BAD_TIME)]
        for time, values in current:
            device.update_values(values)
            results += device.build_rows(time or now, values)
        if current:
            names = [name for _, values in current for name in values]
            holds.record_changes(node, device, names, current[-1][0] or now, is_birth)
        return results + errors

    def _select_features(
        self, device: Device, values_by_time: ValuesByTime, errors: list[DecodeError]
    ) -> list[tuple[int, dict[str, float]]]:
        """Return the values that are features, by ascending time. The time is 0 without a synchronized clock."""
        selected = []
        for timestamp in sorted(values_by_time):
            time, values = 1000 * timestamp, values_by_time[timestamp]
            if not all(map(device.columns.get, values)):
                values = {name: value for name, value in values.items() if self._resolve_column(device, name)}
            if time >= MAX_TIME:
                errors.append(DecodeError(RejectionCause.BAD_TIME, "expected milliseconds since the epoch"))
            elif values:
                selected.append((time if time >= MIN_SYNCHRONIZED_TIME else 0, values))
        return selected

    def _get_node(self, address: Address) -> Node:
        nodes, key = self._context.state.sparkplug.nodes, f"{self.settings.broker} {address.node_name}"
        if key not in nodes:
            for evicted in evict_oldest(nodes, MAX_DEVICES):
                evicted.is_online = False
            nodes[key] = Node(self.settings.broker)
        return nodes[key]

    def _add_device(self, node: Node, address: Address, device: Device) -> None:
        for evicted in evict_oldest(node.devices, MAX_DEVICES):
            evicted.end_session()
        node.devices[address.device_id], self._context.has_new_definitions = device, True

    def _configure_device(self, device: Device, address: Address, route: Route) -> Device:
        settings = self.settings
        name = f"{address.node_name}/{address.device_id}" if address.device_id else address.node_name
        group = settings.fixed.get("group") if route.is_inferred else route.sensor.group
        sensor = create_sensor(name, group, route.sensor.site)
        if settings.local_names is not False:
            sensor = self._context.names.resolve_sensor(sensor, settings.broker, kind="broker")
        device.sensor, device.max_hold_interval = sensor, to_micros(settings.max_hold_interval)
        return device

    def _resolve_column(self, device: Device, name: str) -> tuple[Sensor, str] | None:
        """Return the sensor and the feature of the metric `name`, or None if it is excluded."""
        if name in device.columns or len(device.columns) >= MAX_READINGS:
            return device.columns.get(name)
        device.columns[name], sensor = None, device.sensor
        folder, _, feature = name.rpartition("/") if self.settings.split_folders else ("", "", name)
        try:
            if not (self._extractor.resolve_feature(name) and self._extractor.resolve_feature(feature)):
                return None
        except DecodeError:  # an array index has made the name too long
            return None
        unit = device.units.get(name) or device.units.get(name.rpartition(".")[0], "")
        feature = self._context.names.resolve_feature(feature, unit)
        if feature not in device.features and len(device.features) >= MAX_FEATURES:
            self._extractor.record_exclusion(name, RejectionCause.TOO_MANY_FEATURES)
            return None
        device.features.add(feature)
        column = device.columns[name] = sensor._replace(name=f"{sensor.name}/{folder}") if folder else sensor, feature
        return column

    def _check_sequence(self, node: Node, address: Address, message: Any, arrival: int) -> None:
        if not message.HasField("seq"):
            return
        previous_seq, node.seq = node.seq, message.seq % _SEQUENCE_MODULUS
        if previous_seq is not None and node.seq != (previous_seq + 1) % _SEQUENCE_MODULUS:
            self._context.state.sparkplug.sequence_gap_count += 1
            self._request_rebirth(node, address, arrival)  # a lost change leaves a wrong value held

    def _request_rebirth(self, node: Node, address: Address, arrival: int) -> None:
        if not self.settings.rebirth or arrival < node.next_request_time:
            return
        interval = min(_MIN_REQUEST_INTERVAL << node.unanswered_request_count, _MAX_REQUEST_INTERVAL)
        node.next_request_time = arrival + interval
        node.unanswered_request_count += interval < _MAX_REQUEST_INTERVAL
        command = Payload(timestamp=arrival // 1000)
        command.metrics.add(
            name=b"Node Control/Rebirth", timestamp=command.timestamp, datatype=BOOLEAN, boolean_value=True
        )
        self._context.commands.append(Command(node.broker, address.command_topic, command.SerializeToString()))
