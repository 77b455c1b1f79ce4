"""The daemon's processing of a site with unlike rates."""

from streamdiv.daemon.processing.processor import JournalProcessor
from streamdiv.daemon.settings import DetectorSetup
from streamdiv.store.backends.directory import open_directory
from tests.daemon.helpers import build_entries
from tests.daemon.processing.test_processor import process_entries
from tests.detection.scenarios import run_detector
from tests.detection.test_automatic_window import add_offset, create_mixed_site


def test_fault_of_a_fast_sensor_gives_the_same_alerts_across_a_restart(tmp_path):
    readings = create_mixed_site(5)
    add_offset(readings, "meter-0", 4.5, 4.6, 10)
    entries, alerts = build_entries(readings, batch_rows=500), []
    with open_directory(tmp_path) as store:
        for part in entries[:9], entries[9:]:
            processor = JournalProcessor(store, DetectorSetup())
            alerts += process_entries(store, processor, part)
            processor.save_snapshot(processor.create_snapshot())
    assert alerts[0].sensors == ["meter-0"]
    assert alerts == run_detector(readings, window=None, finish=False).alerts
