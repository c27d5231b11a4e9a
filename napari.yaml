name: napari-deepptych
display_name: Deep Ptych
categories: [Image Processing]
contributions:
  commands:
    - id: napari-deepptych.reconstruct
      title: Reconstruct amplitude and phase
      python_name: napari_deepptych.gui.reconstruct:ReconstructWidget
    - id: napari-deepptych.whole_field
      title: Reconstruct a whole field or a series
      python_name: napari_deepptych.gui.whole_field:WholeFieldWidget
    - id: napari-deepptych.train
      title: Train a prior
      python_name: napari_deepptych.gui.train:TrainWidget
    - id: napari-deepptych.compare
      title: Simulate a stack and compare methods
      python_name: napari_deepptych.gui.compare:CompareWidget
    - id: napari-deepptych.read
      title: Open a stack or a result
      python_name: napari_deepptych.gui.reader:get_reader
    - id: napari-deepptych.digit
      title: Open the digit
      python_name: napari_deepptych.gui.samples:digit
    - id: napari-deepptych.amplitude_phase
      title: Open the specimen with amplitude and phase
      python_name: napari_deepptych.gui.samples:amplitude_phase
    - id: napari-deepptych.resolution_target
      title: Open the resolution target
      python_name: napari_deepptych.gui.samples:resolution_target
    - id: napari-deepptych.blood_smear
      title: Open the blood smear
      python_name: napari_deepptych.gui.samples:blood_smear
  widgets:
    - command: napari-deepptych.reconstruct
      display_name: Reconstruct
    - command: napari-deepptych.whole_field
      display_name: Whole field
    - command: napari-deepptych.train
      display_name: Train prior
    - command: napari-deepptych.compare
      display_name: Compare methods
  readers:
    - command: napari-deepptych.read
      filename_patterns: ["*.tif", "*.tiff", "*.mat", "*.h5", "*.hdf5", "*.npz", "*.zarr"]
      accepts_directories: true
  sample_data:
    - key: digit
      display_name: Digit, 1% of the pixels
      command: napari-deepptych.digit
    - key: amplitude-phase
      display_name: Amplitude and phase, camera array
      command: napari-deepptych.amplitude_phase
    - key: resolution-target
      display_name: Resolution target, LED array
      command: napari-deepptych.resolution_target
    - key: blood-smear
      display_name: Blood smear, real LED microscope (download)
      command: napari-deepptych.blood_smear
