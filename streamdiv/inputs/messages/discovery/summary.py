"""The sensors, features and rejections that result from decoding a traffic sample."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import groupby

import numpy as np

from streamdiv.core.readings import Readings, Sensor
from streamdiv.core.times import SECOND, to_timedelta
from streamdiv.inputs.message_settings import DecoderSettings, Subscription
from streamdiv.inputs.messages import Decoder, RejectionCause, RejectionSummary
from streamdiv.inputs.messages.discovery.sampling import TrafficSample
from streamdiv.inputs.messages.discovery.subscriptions import SubscriptionDraft
from streamdiv.mqtt.topics import TopicTemplate

_BATCH_INTERVAL = SECOND // 20  # batching is faster, and this resolution suffices for `first_arrival`


@dataclass(slots=True)
class SensorSummary:
    sensor: Sensor
    first_arrival: int
    times_by_feature: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    """The times of live readings. The list is empty for a feature that occurred only in retained messages."""

    @property
    def reading_count(self) -> int:
        return max(map(len, self.times_by_feature.values()))

    @property
    def period(self) -> timedelta | None:
        """The median interval between readings of the most frequent feature."""
        intervals = np.diff(np.unique(max(self.times_by_feature.values(), key=len)))
        return to_timedelta(int(np.median(intervals))) if len(intervals) else None


@dataclass(slots=True)
class TrafficSummary:
    sensors: list[SensorSummary]
    excluded_fields: dict[str, str]
    rejections: dict[RejectionCause, RejectionSummary]
    unused_topics: set[str]
    """The topics that match no subscription."""
    utc_offsets: set[int]
    """The offsets that were inferred for local timestamps, in seconds."""
    late_sensor_count: int
    """The number of sensors that first appeared in the last third of the sample."""
    unborn_devices: list[str]
    """The Sparkplug nodes and devices whose data could not be decoded, because the sample lacks their birth."""

    @property
    def features(self) -> Counter[str]:
        """The number of sensors that report each feature."""
        return Counter(feature for summary in self.sensors for feature in summary.times_by_feature)


type _SensorSummaries = dict[tuple[str, str], SensorSummary]  # by group and name


def summarize_traffic(
    sample: TrafficSample, drafts: list[SubscriptionDraft], timezone: str | None = None
) -> TrafficSummary:
    """Decode `sample` with the subscriptions in `drafts`, and summarize the result."""
    subscriptions = tuple(Subscription(**draft) for draft in drafts)
    decoder = Decoder(DecoderSettings(subscriptions=subscriptions, timezone=timezone))
    sensors: _SensorSummaries = {}
    rejections: dict[RejectionCause, RejectionSummary] = {}
    batches = groupby(sample.messages, lambda message: (message.retained, message.arrival // _BATCH_INTERVAL))
    for (retained, _), messages in batches:
        # A retained message says nothing about its sensor's rate, but it shows that the sensor exists.
        batch = [message._replace(retained=False) for message in messages]
        result = decoder.decode(batch)
        for cause, summary in result.rejections.items():
            rejections.setdefault(cause, RejectionSummary(0, summary.example)).count += summary.count
        for readings in result.readings:
            _record_readings(sensors, readings, batch[0].arrival, retained)

    templates = [TopicTemplate(topic) for subscription in subscriptions for topic in subscription.topic]
    topics = {message.topic for message in sample.messages}
    sparkplug_status = decoder.get_sparkplug_status()
    last_third_start = sample.end - (sample.end - sample.start) // 3
    return TrafficSummary(
        sensors=[sensors[key] for key in sorted(sensors)],
        excluded_fields=decoder.excluded_fields,
        rejections={cause: summary for cause, summary in rejections.items() if cause.is_invalid},
        unused_topics={topic for topic in topics if all(template.match(topic) is None for template in templates)},
        utc_offsets=set(decoder.get_utc_offsets().values()),
        late_sensor_count=sum(summary.first_arrival > last_third_start for summary in sensors.values()),
        unborn_devices=sparkplug_status.waiting_for_birth if sparkplug_status else [],
    )


def _record_readings(sensors: _SensorSummaries, readings: Readings, arrival: int, retained: bool) -> None:
    rows, columns = np.nonzero(~np.isnan(readings.values))
    cells = zip(readings.sensor[rows].tolist(), readings.time[rows].tolist(), columns.tolist(), strict=True)
    for sensor_index, time, column in cells:
        sensor = readings.sensors[sensor_index]
        key = sensor.group or "", sensor.name
        if key not in sensors:
            sensors[key] = SensorSummary(sensor, arrival)
        sensors[key].times_by_feature[readings.features[column]] += [] if retained else [time]
