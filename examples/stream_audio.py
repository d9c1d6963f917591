"""Takes the noise out of speech as it arrives, 8 ms at a time, with the first stage of DTLN.

python examples/stream_audio.py dtln_1.tflite noisy.wav clean.wav

DTLN, by Nils Westhausen, gives the state of its LSTMs as an output and takes it back as an input. A model that has
variables needs no such care: its session keeps them from run to run, until `reset_state()`.
"""

import sys

import numpy as np
import soundfile

import onert_py

RATE, WINDOW, STEP = 16000, 512, 128

model, noisy, clean = sys.argv[1:]
if soundfile.info(noisy).samplerate != RATE:
    sys.exit(f"the model takes sound at {RATE} Hz")

with onert_py.Session(model) as session, soundfile.SoundFile(clean, "w", RATE, 1) as output:
    state = np.zeros(session.inputs[1].shape, np.float32)
    heard, mixed = np.zeros(WINDOW), np.zeros(WINDOW)
    for block in soundfile.blocks(noisy, STEP, always_2d=True, fill_value=0):
        heard = np.append(heard[STEP:], block.mean(1))
        spectrum = np.fft.rfft(heard)
        mask, state = session.run([abs(spectrum).reshape(1, 1, -1), state])
        mixed = np.append(mixed[STEP:], np.zeros(STEP)) + np.fft.irfft(spectrum * mask.ravel()) * STEP / WINDOW
        output.write(mixed[:STEP])
