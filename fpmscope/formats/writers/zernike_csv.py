"""The pupil's Zernike terms as a table."""

import csv
import math

from fpmscope.formats.writers.job import ExportJob
from fpmscope.optics import zernike

HEADER = "time,colour,wavelength_um,noll_index,n,m,name,rms_rad,rms_waves"


def write_files(job: ExportJob) -> None:
    results, (path,) = job.open_results(), job.create_drafts(job.output)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(HEADER.split(","))
        for result in results:
            for entry in result.report.colours:
                for index, rms_rad in sorted(entry.zernike_rad.items()):
                    term = index, *zernike.compute_orders(index), zernike.NAMES.get(index, "")
                    rms = f"{rms_rad:.6f}", f"{rms_rad / math.tau:.6f}"
                    writer.writerow([result.time, entry.colour, entry.wavelength_um, *term, *rms])
